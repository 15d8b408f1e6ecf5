"""The passes of generalised CP: the model's values, their loss, its derivative, and that derivative's MTTKRPs."""
