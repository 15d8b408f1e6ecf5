"""PARAFAC2: each slice has profiles of its own along one mode, but all slices' profiles have the same cross products.

Slice k, of J x I cells, is modelled as B[k]' diag(A[:, k]) C. A holds the amounts (R x K), B the profiles (K x R x J)
and C the shared factor (R x I). B[k] is H P[k]', where P[k] has orthonormal columns, so B[k] B[k]' is H H' for every k.
"""
