CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL, orders int NOT NULL DEFAULT 0);
INSERT INTO customers SELECT id, 'Customer ' || id FROM generate_series(1, 5) id;

CREATE TABLE orders (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer int NOT NULL REFERENCES customers,
    status text NOT NULL DEFAULT 'new',
    total numeric(8, 2) NOT NULL
);

-- One moment of business: an order is placed, moves on, or is cancelled.
CREATE PROCEDURE trade() LANGUAGE plpgsql AS $$
DECLARE
    dice float := random();
    buyer int := 1 + floor(random() * 5);
    pending int := (SELECT id FROM orders WHERE status <> 'shipped' ORDER BY random() LIMIT 1);
BEGIN
    IF pending IS NULL OR dice < 0.4 THEN
        INSERT INTO orders (customer, total) VALUES (buyer, 5 + random() * 200);
        UPDATE customers SET orders = orders + 1 WHERE id = buyer;
    ELSIF dice < 0.9 THEN
        UPDATE orders SET status = CASE status WHEN 'new' THEN 'paid' ELSE 'shipped' END WHERE id = pending;
    ELSE
        DELETE FROM orders WHERE id = pending;
    END IF;
END $$;
