"""Binding the tensor and model operators, such as TTM and CP. `../operator_table.py` lists them."""
