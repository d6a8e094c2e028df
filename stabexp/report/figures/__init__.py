"""The figures. They read a result's stored tables only, and never fit a model.

`choice` finds the function that draws a named figure of a study, and `influence` does so for an
influence result. Such a function draws on a `panel.Panel`, with the help of `style`, `labels` and
`scales`. `sheet` then lays the panels out and encodes the file. The names, titles and captions of
the figures are in `report/catalogue.py`, which can be imported without Matplotlib.
"""
