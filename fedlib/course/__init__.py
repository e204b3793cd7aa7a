"""Finding, running and rendering the notebooks, and what they share."""
