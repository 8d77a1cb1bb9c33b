"""Tables, plots, overlays and the HTML page."""
