"""From results to text, figures, a page and a folder, and from a folder back. Never fits."""
