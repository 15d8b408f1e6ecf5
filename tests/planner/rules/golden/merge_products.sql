FROM TTV(TTM(x, w, mode => 'j'), u, mode => 'k');
--- before
Multiply k -> 4 x 2, float64
│  operations: 48 (in the order written: 48)
├─ Multiply j -> 4 x 2 x 6, float64
│  │  operations: 240 (in the order written: 240)
│  ├─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
│  └─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
└─ Scan u@1 in chunks of 6 -> 6, float64
--- after
Multiply k, then j -> 4 x 2, float64
│  operations: 160 (in the order written: 288)
├─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
├─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
└─ Scan u@1 in chunks of 6 -> 6, float64

FROM TTV(TTM(x, w, mode => 'j'), [1, -1], mode => 'j');
--- before
Multiply j -> 4 x 6, float64
│  operations: 48 (in the order written: 48)
├─ Multiply j -> 4 x 2 x 6, float64
│  │  operations: 240 (in the order written: 240)
│  ├─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
│  └─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
└─ Read the vector -> 2, int64
--- after
Multiply j -> 4 x 6, float64
│  operations: 120 (in the order written: 120)
├─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
└─ Multiply r -> 5, float64
   │  operations: 10 (in the order written: 10)
   ├─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
   └─ Read the vector -> 2, int64
