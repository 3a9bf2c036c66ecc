//! Loads a project through the library: `cargo run -p library-example --example load -- examples/shop/scd.toml`.

use delta_scd::{LoadOptions, Project};

// The library works with any allocator. The `scd` command uses this one, which makes loads faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> delta_scd::Result<()> {
    let config = std::env::args().nth(1).unwrap_or_else(|| "scd.toml".into());
    let report = Project::open(config)?.load(&LoadOptions::default())?.into_result()?;
    for dimension in report.feeds.iter().flat_map(|feed| &feed.dimensions) {
        println!(
            "{}: {} new keys, {} new versions",
            dimension.name, dimension.counts.new_keys, dimension.counts.new_versions
        );
    }
    Ok(())
}
