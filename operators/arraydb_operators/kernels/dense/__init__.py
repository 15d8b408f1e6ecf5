"""Products of one dense chunk with small matrices: TTM, TTV and the contractions of an MTTKRP."""
