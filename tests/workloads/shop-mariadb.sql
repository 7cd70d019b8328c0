-- The shop of shop.sql for MariaDB. ORDERS stands for the count of orders.
CREATE TABLE customers (
    id         int PRIMARY KEY,
    email      varchar(100) NOT NULL UNIQUE,
    full_name  varchar(100) NOT NULL,
    country    char(2) NOT NULL,
    joined_at  datetime(6) NOT NULL
);
CREATE TABLE orders (
    id           bigint PRIMARY KEY,
    customer_id  int NOT NULL,
    token        char(36) NOT NULL,
    status       varchar(20) NOT NULL,
    total        decimal(12, 2) NOT NULL,
    placed_at    datetime(6) NOT NULL,
    shipped_on   date,
    gift         boolean NOT NULL,
    address      varchar(200) NOT NULL,
    attributes   json
);
CREATE TABLE order_lines (
    order_id    bigint NOT NULL,
    line        smallint NOT NULL,
    product_id  int NOT NULL,
    quantity    int NOT NULL,
    price       decimal(10, 2) NOT NULL,
    weight_kg   double,
    PRIMARY KEY (order_id, line)
);

SET sql_log_bin = 0, rand_seed1 = 42, rand_seed2 = 42;
CREATE FUNCTION skewed(choices int) RETURNS int NO SQL RETURN 1 + floor(pow(rand(), 2) * choices);
CREATE FUNCTION word() RETURNS varchar(20) NO SQL RETURN concat(
    elt(skewed(20), 'Al', 'Ber', 'Cor', 'Dan', 'El', 'Fen', 'Gar', 'Hol', 'Is', 'Jun', 'Kel', 'Lor', 'Mar', 'Nor', 'Os', 'Pel',
        'Ros', 'Sil', 'Tor', 'Vin'),
    elt(skewed(16), 'a', 'en', 'ing', 'o', 'er', 'is', 'ley', 'ton', 'wick', 'by', 'dale', 'ford', 'ham', 'mont', 'stead', 'well'));

INSERT INTO customers
SELECT seq, lower(concat(word(), '.', word(), seq, '@example.', elt(skewed(3), 'com', 'org', 'net'))), concat(word(), ' ', word()),
       elt(skewed(8), 'US', 'DE', 'GB', 'FR', 'JP', 'BR', 'IN', 'HR'),
       timestamp '2020-01-01 00:00:00' + INTERVAL (seq + rand()) * 900e6 MICROSECOND
FROM seq_1_to_ORDERS WHERE seq <= ORDERS / 10;

INSERT INTO orders
SELECT seq, skewed(ORDERS / 10), insert(insert(insert(insert(md5(rand()), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-'),
       elt(skewed(5), 'delivered', 'shipped', 'paid', 'pending', 'cancelled'), round(pow(rand(), 3) * 900 + 5, 2),
       timestamp '2024-01-01 00:00:00' + INTERVAL (seq + rand()) * 30e6 MICROSECOND,
       if(rand() < 0.8, date '2024-01-02' + INTERVAL seq DIV 2880 + floor(rand() * 4) DAY, NULL), rand() < 0.07,
       concat(floor(1 + rand() * 400), ' ', word(), ' ', elt(skewed(4), 'Street', 'Road', 'Avenue', 'Lane'), ', ', word()),
       if(rand() < 0.7, json_object('channel', elt(skewed(4), 'web', 'ios', 'android', 'phone'), 'campaign', lower(word()),
                                    'carrier', elt(skewed(3), 'post', 'courier', 'locker'), 'visits', floor(rand() * 20)), NULL)
FROM seq_1_to_ORDERS;

INSERT INTO order_lines (order_id, line, product_id, quantity, price, weight_kg)
SELECT o.seq, l.seq, @product := 1 + floor(pow(rand(), 3) * 20000), 1 + floor(pow(rand(), 4) * 6),
       0.99 + @product * 37 % 200, @product * 13 % 5000 / 1000
FROM seq_1_to_ORDERS o STRAIGHT_JOIN seq_1_to_3 l ORDER BY 1, 2;

DROP FUNCTION word;
DROP FUNCTION skewed;
CREATE INDEX orders_by_customer ON orders (customer_id);
ANALYZE TABLE customers, orders, order_lines;
