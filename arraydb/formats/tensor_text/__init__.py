"""Tensors in text files: FROSTT's .tns, and the exports of pyttb and the Tensor Toolbox."""
