"""Reads and writes tables, whatever their format and spelling.

`sources` finds the files, `formats` opens one, `headers` picks its columns, `values` cleans them, and
`reading` joins those steps.
"""
