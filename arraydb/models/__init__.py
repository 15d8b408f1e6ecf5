"""The model families: the protocol in `family.py`, the table in `families.py`, and a folder for each family.

The other files hold what all families share, such as options, notices, exports and pictures.
"""
