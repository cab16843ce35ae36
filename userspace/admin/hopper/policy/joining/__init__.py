"""Joining by a key pair or a certificate, in the policy."""
