"""Rules that rewrite a logical plan into a cheaper one with the same result, one in each file.

`rewriter.py` lists them in order.
"""
