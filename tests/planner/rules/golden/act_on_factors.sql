FROM RECONSTRUCT(m)[0, :, 2:4];
--- before
Slice [0, :, 2:4] -> 5 x 2, float64
└─ Reconstruct -> 4 x 5 x 6, float64
   └─ Model m@1
--- after
Reconstruct, after slicing or multiplying the factors of i, k -> 5 x 2, float64
└─ Model m@1

FROM TTV(RECONSTRUCT(m), u, mode => 'k');
--- before
Multiply k -> 4 x 5, float64
│  operations: 120 (in the order written: 120)
├─ Reconstruct -> 4 x 5 x 6, float64
│  └─ Model m@1
└─ Scan u@1 in chunks of 6 -> 6, float64
--- after
Reconstruct, after slicing or multiplying the factors of k -> 4 x 5, float64
├─ Model m@1
└─ Scan u@1 in chunks of 6 -> 6, float64
