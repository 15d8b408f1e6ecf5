"""The binder turns a syntax tree into a logical plan: it resolves names, checks types and works out schemas.

Start at `statement_binder.py`. SELECT is in `sql/`, AFL in `afl/`, and TTM, CP and the like in `tensor_operators/`.
"""
