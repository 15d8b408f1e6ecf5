"""The CP family, and the calculations behind the operators that only CP has: CP_RANKS, MATCH and SPLIT_HALF."""
