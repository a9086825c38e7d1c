-- The orders that customers could not place during the outage, all at once.
INSERT INTO orders (customer, total) SELECT 1 + n % 5, 5 + random() * 200 FROM generate_series(1, 40000) n;
