"""Figures, Markdown, HTML and the terminal. Computes nothing."""
