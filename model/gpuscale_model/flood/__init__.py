"""Flood classification from aerial photographs, after Butler, Ching and Cunha (2021)."""
