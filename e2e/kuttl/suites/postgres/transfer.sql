-- Like pgbench's simple-update, but the history numbers each client's transactions.
\set number :number + 1
\set account random(1, 100000)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :account;
INSERT INTO pgbench_history (tid, bid, aid, delta) VALUES (:client_id, :number, :account, :delta);
COMMIT;
