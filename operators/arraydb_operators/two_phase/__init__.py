"""2PCP (Li, Huang, Candan and Sapino, 2016): decompose each block alone, then refine the factors from the results."""
