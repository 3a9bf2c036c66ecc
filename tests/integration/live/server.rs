//! A PostgreSQL server for one test, which may stop it, copy it or give it a standby.

use std::fs::{File, Permissions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use tempfile::TempDir;

use super::database::Database;
use crate::support::repository;

pub struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    /// A new one that runs, with more lines for its `postgresql.conf`.
    pub fn new(settings: &str) -> Self {
        let server = Self::without_files();
        let options = ["--username=test", "--auth=trust", "--locale=C", "--wal-segsize=1", "--no-sync"];
        assert_success(server.program("initdb").args(["--encoding=UTF8"]).args(options));
        server.configure("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off");
        server.configure(&format!("wal_level = logical\nport = {}\n{settings}", server.port));
        server.start();
        server
    }

    fn without_files() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Under root, the server runs as another user.
        std::fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { folder, port }
    }

    fn program(&self, name: &str) -> Command {
        let initdb = std::env::var("SCD_TEST_INITDB").expect("tests/run sets SCD_TEST_INITDB");
        let mut command = Command::new(repository("tests/postgres"));
        command.args(["run", &initdb, name, "--pgdata=data"]).current_dir(self.folder.path());
        command
    }

    fn configure(&self, settings: &str) {
        let path = self.folder.path().join("data/postgresql.conf");
        writeln!(File::options().append(true).open(path).unwrap(), "{settings}").unwrap();
    }

    pub fn start(&self) {
        assert_success(self.program("pg_ctl").args(["--log=log", "start"]));
    }

    pub fn stop(&self) {
        assert_success(self.program("pg_ctl").arg("stop"));
    }

    /// A standby with this one's present rows and slots. It follows no primary, so it gets nothing later.
    /// This one is restarted for the copy, which ends its connections.
    pub fn standby(&self) -> Self {
        let standby = Self::without_files();
        self.stop();
        assert_success(
            Command::new("cp").arg("-a").arg(self.folder.path().join("data")).arg(standby.folder.path()),
        );
        self.start();
        standby.configure(&format!("port = {}", standby.port));
        File::create(standby.folder.path().join("data/standby.signal")).unwrap();
        standby.start();
        standby
    }

    pub fn promote(&self) {
        assert_success(self.program("pg_ctl").arg("promote"));
    }

    pub fn connect(&self) -> Database {
        Database::connect_at(self.port, "postgres")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails if the test has stopped it already.
        let _: std::io::Result<Output> = self.program("pg_ctl").args(["--mode=immediate", "stop"]).output();
    }
}

fn assert_success(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
