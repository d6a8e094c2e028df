"""Reading a table from a file as people save it.

`read.py` runs these steps:

1. `source.py` loads the bytes and decompresses them.
2. `formats.py` recognises the format and returns named columns. Delimited text and xlsx pass
   through a grid of cells, in which `layout.py` finds the header and the rows of data.
3. `assemble.py` gives each column its role, and `kinds.py` converts it to numbers, dates or labels.

Functions that take `notes` append to that list what the user should know about the reading.
"""
