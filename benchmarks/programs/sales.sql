create table sales as select n as id, n % 1000 as shop, md5(n::text) as code, n * 0.37 as price from generate_series(1, 200000) n;
create index on sales (code);
select count(*) from (select shop, sum(price), max(code) from sales group by shop order by 2) totals;
select count(*) from sales a join sales b on a.code = b.code where a.code ~ '^[0-7].*f';
update sales set price = price * 2 where shop < 300;
