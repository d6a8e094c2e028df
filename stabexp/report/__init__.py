"""From results to a folder, figures and a page. Never fits."""
