-- pgbench's tables at scale 1, and its transaction. The history has a key, as most tables do.
create table branches (bid int primary key, balance int not null, filler char(88));
create table tellers (tid int primary key, bid int, balance int not null, filler char(84));
create table accounts (aid int primary key, bid int, balance int not null, filler char(84));
create table history (id int primary key, tid int, bid int, aid int, delta int, at timestamp);

create procedure fill() language sql as $$
    insert into branches values (1, 0, '');
    insert into tellers select n, 1, 0, '' from generate_series(1, 10) n;
    insert into accounts select n, 1, 0, '' from generate_series(1, 100000) n;
$$;

-- In the server, since a client would take longer over this than any contender.
create procedure transact(first int, last int) language plpgsql as $$
declare
    account int;
    delta int;
begin
    perform setseed(0);
    for n in first..last loop
        account := 1 + floor(random() * 100000);
        delta := floor(random() * 10001) - 5000;
        update accounts set balance = balance + delta where aid = account;
        update tellers set balance = balance + delta where tid = 1 + n % 10;
        update branches set balance = balance + delta where bid = 1;
        insert into history values (n, 1 + n % 10, 1, account, delta, now());
        commit;
    end loop;
end
$$;
