-- The first condition rules out three of four chunks. The others stay above the join.
SELECT * FROM rising JOIN b USING (j) WHERE v > 30 AND s < 7 AND v > s;
--- before
Filter -> 4 x 5, int64, float64, float64, int64
└─ Join on j -> 4 x 5, int64, float64, float64, int64
   ├─ Scan rising@1 in chunks of 1 x 5 -> 4 x 5, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Filter -> 4 x 5, int64, float64, float64, int64
└─ Join on j -> 4 x 5, int64, float64, float64, int64
   ├─ Filter -> 4 x 5, int64
   │  └─ Scan rising@1 in chunks of 1 x 5 -> 4 x 5, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64

-- This condition rules out no chunk.
SELECT * FROM rising JOIN b USING (j) WHERE v > 2;
--- before
Filter -> 4 x 5, int64, float64, float64, int64
└─ Join on j -> 4 x 5, int64, float64, float64, int64
   ├─ Scan rising@1 in chunks of 1 x 5 -> 4 x 5, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Filter -> 4 x 5, int64, float64, float64, int64
└─ Join on j -> 4 x 5, int64, float64, float64, int64
   ├─ Scan rising@1 in chunks of 1 x 5 -> 4 x 5, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64

-- A sparse array loses rows before they are looked up, in an outer join too.
SELECT * FROM few LEFT JOIN b USING (j) WHERE v > 5;
--- before
Compute v, s, t, d -> 100 x 5, float64, float64, float64, int64
└─ Filter -> 100 x 5, float64, float64, float64, int64, int64
   └─ Join on j -> 100 x 5, float64, float64, float64, int64, int64
      ├─ Scan few@2 in chunks of 100 x 5 -> 100 x 5, float64
      └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Compute v, s, t, d -> 100 x 5, float64, float64, float64, int64
└─ Join on j -> 100 x 5, float64, float64, float64, int64, int64
   ├─ Filter -> 100 x 5, float64
   │  └─ Scan few@2 in chunks of 100 x 5 -> 100 x 5, float64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64

-- This condition would overflow in a cell that has no partner.
SELECT * FROM few JOIN b USING (j) WHERE CAST(v AS int64) + 9223372036854775799 > 0;
--- before
Filter -> 100 x 5, float64, float64, float64, int64
└─ Join on j -> 100 x 5, float64, float64, float64, int64
   ├─ Scan few@2 in chunks of 100 x 5 -> 100 x 5, float64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Filter -> 100 x 5, float64, float64, float64, int64
└─ Join on j -> 100 x 5, float64, float64, float64, int64
   ├─ Scan few@2 in chunks of 100 x 5 -> 100 x 5, float64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
