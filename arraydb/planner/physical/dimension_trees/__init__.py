"""The choice of the dimension tree that a CP or Tucker sweep follows.

A fit calls `choose_cp_tree` or `choose_tucker_tree` in `time_costs.py`, which run the dynamic program in `search.py`.
"""
