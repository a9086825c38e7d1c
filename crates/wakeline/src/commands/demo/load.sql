INSERT INTO orders (customer, total) VALUES (1, 5 + random() * 200) RETURNING id \gset
UPDATE orders SET status = 'paid' WHERE id = :id;
