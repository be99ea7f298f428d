"""Long outside lists of like objects, dicts, arrays or lists, as an array for each field that a trace uses.

A loop over such a list is then rolled. The guards gather the columns, and those that the call has changed are
scattered after it. Where that could not give Python's answer, the trace starts again without the table.
`dicts` is for a long dict of numbers.
"""
