"""Reads frames, and makes and checks their tags. hopper.frames is the public face of this."""
