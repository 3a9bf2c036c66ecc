//! The hints about a PostgreSQL server that is not ready to be read.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::database::Database;
use super::server::Server;
use super::slot::{TABLE, VERSIONS, options};
use crate::support::{Scratch, assert_has, wait_until};

const ROW: &str = "INSERT INTO t VALUES (1, 'a')";
const BEFORE_AND_AFTER: [&str; 2] = ["1,a,false", "1,b,true"];

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn a_log_without_rows_and_a_server_that_is_down() {
    let server = Server::new("wal_level = replica");
    let database = server.connect();
    database.run(&format!("{TABLE} {ROW}"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    assert_has(&scratch.fails(1, &["load"]), "run ALTER SYSTEM SET wal_level = logical and restart it");
    database.run("ALTER SYSTEM SET wal_level = logical");
    server.stop();
    assert_has(&scratch.fails(1, &["load"]), "check that the server is up, and load again");
    server.start();
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);

    let following = scratch.follow();
    server.connect().run("UPDATE t SET v = 'b'");
    scratch.wait_for(VERSIONS, &BEFORE_AND_AFTER);
    server.stop();
    wait_until(|| scratch.read("log").contains("check that the server is up"), || scratch.read("log"));
    server.start();
    server.connect().run("UPDATE t SET v = 'c'");
    scratch.wait_for(VERSIONS, &["1,a,false", "1,b,false", "1,c,true"]);
    assert_eq!(following.terminate(), Some(0));
}

#[test]
#[ignore = "needs the PostgreSQL programs that tests/run finds"]
fn a_slot_whose_log_was_removed() {
    let server = Server::new("max_slot_wal_keep_size = 1MB");
    let database = server.connect();
    database.run(&format!("{TABLE} {ROW}"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    database.run("UPDATE t SET v = 'b'; CREATE TABLE more AS SELECT generate_series(1, 100000)");
    database.run("CHECKPOINT");
    let messages = scratch.fails(1, &["load"]);
    assert_has(&messages, "raise max_slot_wal_keep_size, run SELECT pg_drop_replication_slot('postgres')");
    assert_has(&messages, "`scd load --resync FEED`");
    database.run("ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'");
    database.run("SELECT pg_reload_conf(), pg_drop_replication_slot('postgres')");
    scratch.ok(&["load", "--resync", "source"]);
    assert_eq!(scratch.lines(VERSIONS), BEFORE_AND_AFTER);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_slot_that_has_a_reader() {
    let database = Database::new(&format!("{TABLE} {ROW}"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    scratch.ok(&["load"]);
    let following = scratch.follow();
    database.run("UPDATE t SET v = 'b'");
    scratch.wait_for(VERSIONS, &BEFORE_AND_AFTER);
    // So that it leaves the next change to the other load.
    following.signal("-STOP");
    database.run("UPDATE t SET v = 'c'");
    assert_has(&scratch.fails(1, &["load"]), "stop the other, such as `scd load --follow`");
    drop(following);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,false", "1,b,false", "1,c,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_slot_that_is_being_made() {
    let database = Database::new(TABLE);
    let scratch = Scratch::new(&options(&database, "t"), "");
    // Making the slot waits for this transaction.
    let writer = Database::connect(&database.name);
    writer.run(&format!("BEGIN; {ROW}"));
    let maker = Database::connect(&database.name);
    let making = std::thread::spawn(move || {
        maker.run("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
    });
    let slot = "SELECT 1 FROM pg_replication_slots WHERE slot_name = current_database()";
    wait_until(|| database.run(slot) == ["1"], String::new);
    assert_has(&scratch.fails(1, &["status", "--check"]), "load again when it is done");
    writer.run("COMMIT");
    making.join().unwrap();
    // It was made by hand.
    scratch.ok(&["load", "--take-over"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_user_who_lacks_rights() {
    let database = Database::new(&format!("{TABLE} {ROW}"));
    let user = &database.name;
    database.run(&format!("CREATE USER {user} PASSWORD 'not-a-secret'"));
    let scratch = Scratch::new(&options(&database, "t").replace("//test:", &format!("//{user}:")), "");
    assert_has(&scratch.fails(1, &["load"]), "ALTER ROLE ... REPLICATION");
    database.run(&format!("ALTER ROLE {user} REPLICATION"));
    assert_has(&scratch.fails(1, &["load"]), "the user's rights");
    database.run(&format!("GRANT SELECT ON t TO {user}"));
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn text_that_is_not_utf8() {
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    Database::connect("postgres")
        .run(&format!("CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0"));
    let database = Database::connect(&name);
    database.run(&format!(r"{TABLE} INSERT INTO t VALUES (1, E'K\366ln')"));
    let scratch = Scratch::new(&options(&database, "t"), "");
    assert_has(&scratch.fails(1, &["load"]), "correct the value in the database");
    database.run("UPDATE t SET v = 'Köln'");
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,Köln,true"]);

    // The log keeps the bad value, whatever the table has by now.
    database.run(r"UPDATE t SET v = E'Z\374rich'");
    assert_has(
        &scratch.fails(1, &["load"]),
        "and then pass over it in the log with `scd load --resync FEED`",
    );
    database.run("UPDATE t SET v = 'Zürich'");
    scratch.ok(&["load", "--resync", "source"]);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,Köln,false", "1,Zürich,true"]);
}

/// Answers as PgBouncer did before 1.23, whichever version is installed. Returns its port.
fn old_pooler(server_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut length = [0; 4];
            client.read_exact(&mut length).unwrap();
            let mut startup = vec![0; u32::from_be_bytes(length) as usize - length.len()];
            client.read_exact(&mut startup).unwrap();
            if String::from_utf8_lossy(&startup).contains("replication") {
                let fields = b"SFATAL\0C08P01\0Munsupported startup parameter: replication\0\0";
                let length = (fields.len() as u32 + 4).to_be_bytes();
                client.write_all(&[b"E", &length[..], fields].concat()).unwrap();
                continue;
            }
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            server.write_all(&[&length[..], &startup].concat()).unwrap();
            pass_on(client.try_clone().unwrap(), server.try_clone().unwrap());
            pass_on(server, client);
        }
    });
    port
}

fn pass_on(mut from: TcpStream, mut to: TcpStream) {
    std::thread::spawn(move || std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
}

#[test]
#[ignore = "needs the PostgreSQL server that tests/run starts"]
fn a_pooler_that_cannot_pass_the_log_on() {
    let database = Database::new(&format!("{TABLE} {ROW}"));
    let own = format!(":{}/{}", database.port, database.name);
    let pooled = format!(":{}/{}?sslmode=disable", old_pooler(database.port), database.name);
    let scratch = Scratch::new(&options(&database, "t").replace(&own, &pooled), "");
    assert_has(&scratch.fails(1, &["load"]), "give `url` the server's own address");
    scratch.edit("scd.toml", &pooled, &own);
    scratch.ok(&["load"]);
    assert_eq!(scratch.lines(VERSIONS), ["1,a,true"]);
}
