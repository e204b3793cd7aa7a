"""Rounds, local steps and averaging. Nothing here knows a method by name."""
