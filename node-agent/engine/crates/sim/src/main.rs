use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use orlop_sim::{Coverage, Sabotage};

// A sixth of a run goes to the system's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs simulated clusters through faults, and checks that they keep their promises and heal.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Take a flush out, which must make seeds fail
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Stop at the first seed that fails
    #[arg(long)]
    fail_fast: bool,
    /// Name the seeds in which this counted event occurs
    #[arg(long)]
    show: Option<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let [next, passed, failed] = [0; 3].map(AtomicU64::new);
    let total = Mutex::new(Coverage::default());
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let goes_on =
            |&n: &u64| n < options.count && !(options.fail_fast && failed.load(Ordering::Relaxed) > 0);
        for seed in numbers.take_while(goes_on).map(|n| options.seed + n) {
            match orlop_sim::run(seed, options.sabotage) {
                Ok(coverage) => {
                    passed.fetch_add(1, Ordering::Relaxed);
                    if let Some(event) =
                        options.show.as_deref().filter(|event| coverage.0.get(event) > Some(&0))
                    {
                        println!("in seed {seed}: {event}");
                    }
                    let mut total = total.lock().expect("nothing panics with the lock");
                    coverage.0.into_iter().for_each(|(name, count)| total.add(name, count));
                }
                Err(why) => {
                    println!("seed {seed}: {why}");
                    failed.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    for (name, count) in &total.lock().expect("the threads have ended").0 {
        println!("{count:>12}  {name}");
    }
    let failed = failed.into_inner();
    println!("seeds: {} passed, {failed} failed", passed.into_inner());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
