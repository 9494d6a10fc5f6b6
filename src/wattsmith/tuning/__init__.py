"""Tuning problems: their spaces and file formats, the search, and the analysis of what was measured."""
