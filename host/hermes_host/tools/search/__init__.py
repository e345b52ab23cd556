"""Ranks tools by meaning, with a sentence model.

Ranking by words is in `hermes_stubs.search`.
"""
