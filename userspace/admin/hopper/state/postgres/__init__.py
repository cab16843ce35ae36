"""A state that is a PostgreSQL database. Whoever has the database and not the key can read and change nothing."""
