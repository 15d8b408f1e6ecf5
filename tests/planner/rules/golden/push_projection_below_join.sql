SELECT i, j, q + t AS v FROM a JOIN b USING (j);
--- before
Compute v -> 4 x 5, float64
└─ Join on j -> 4 x 5, float64, float64, int64, float64, float64, int64
   ├─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Compute v -> 4 x 5, float64
└─ Join on j -> 4 x 5, float64, float64
   ├─ Compute q -> 4 x 5, float64
   │  └─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
   └─ Compute t -> 5, float64
      └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64

-- The side that is kept in memory no longer computes the attribute e.
SELECT i, j, p * c AS v FROM a JOIN (SELECT j, exp(t) AS e, cos(s) AS c FROM b) USING (j) WHERE q > c;
--- before
Compute v -> 4 x 5, float64
└─ Filter -> 4 x 5, float64, float64, int64, float64, float64
   └─ Join on j -> 4 x 5, float64, float64, int64, float64, float64
      ├─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
      └─ Compute e, c -> 5, float64, float64
         │  computed once and kept
         └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Compute v -> 4 x 5, float64
└─ Filter -> 4 x 5, float64, float64, float64
   └─ Join on j -> 4 x 5, float64, float64, float64
      ├─ Compute p, q -> 4 x 5, float64, float64
      │  └─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
      └─ Compute c -> 5, float64
         │  computed once and kept
         └─ Compute e, c -> 5, float64, float64
            └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64

SELECT i, a.j, b.j AS partner, n FROM a LEFT JOIN b ON b.j = a.j;
--- before
Compute partner, n -> 4 x 5, int64, int64
└─ Join on j -> 4 x 5, float64, float64, int64, float64, float64, int64, int64
   ├─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
   └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
--- after
Compute partner, n -> 4 x 5, int64, int64
└─ Join on j -> 4 x 5, int64, int64
   ├─ Compute n -> 4 x 5, int64
   │  └─ Scan a@1 in chunks of 4 x 5 -> 4 x 5, float64, float64, int64
   └─ Compute s -> 5, float64
      └─ Scan b@1 in chunks of 5 -> 5, float64, float64, int64
