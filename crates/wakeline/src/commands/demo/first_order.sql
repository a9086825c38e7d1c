INSERT INTO orders (customer, total) VALUES (1, 40);

BEGIN;
SELECT cdc.set_change_context('checkout: 10% voucher');
UPDATE orders SET status = 'paid', total = 36 WHERE id = 1;
COMMIT;

BEGIN;
SELECT cdc.set_change_context('warehouse');
UPDATE orders SET status = 'shipped' WHERE id = 1;
COMMIT;

CALL cdc.wait_for_capture('60s');
