"""Man pages and shell completion, made from the programs' own options and from docs/."""
