FROM TTM(x, w, mode => 'j')[1:3, 0, :];
--- before
Slice [1:3, 0, :] -> 2 x 6, float64
└─ Multiply j -> 4 x 2 x 6, float64
   │  operations: 240 (in the order written: 240)
   ├─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
   └─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
--- after
Multiply j -> 2 x 6, float64
│  operations: 60 (in the order written: 60)
├─ Slice [1:3, :, :] -> 2 x 5 x 6, float64
│  └─ Scan x@1 in chunks of 4 x 5 x 6 -> 4 x 5 x 6, float64
└─ Slice [0, :] -> 5, float64
   └─ Scan w@1 in chunks of 2 x 5 -> 2 x 5, float64
