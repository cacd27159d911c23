//! A conversion shared among workers, which have only a ticket to go by.

use splashdown_checkpoint::rules::Rules;
use splashdown_checkpoint::write::{Conversion, ConvertOptions, WriteOptions, save};
use splashdown_checkpoint::{Checkpoint, DType, Format, Reader};

use crate::support::{Scratch, counting, listing, tree};

fn source(scratch: &Scratch) -> String {
    let leaves = [counting("huge", &[300, 400]), counting("small", &[5]), counting("none", &[0])];
    save(&tree(leaves), &scratch.at("in.safetensors"), &WriteOptions::new(), &Reader::new())
        .unwrap();
    scratch.at("in.safetensors")
}

#[test]
fn parts_in_any_order_and_done_twice_give_what_one_process_does() {
    let layouts = [
        (WriteOptions::new().chunk_bytes(10_000), 6),
        (WriteOptions::new().chunk_bytes(10_000).ocdbt(false).zarr(3), 6),
        (WriteOptions::new().format(Format::Safetensors).max_shard_bytes(100), 2),
    ];
    for (write, at_least) in layouts {
        let (scratch, reader) = (Scratch::new(), Reader::new());
        let options =
            ConvertOptions::new().write(write).rules(Rules::new().cast(DType::F16).unwrap());
        let (source, [alone, shared]) =
            (source(&scratch), ["alone", "shared"].map(|name| scratch.at(name)));
        let local = Conversion::plan(&source, &alone, &options, &reader).unwrap();
        local.run(&reader).unwrap();

        let driver = Conversion::plan(&source, &shared, &options, &reader).unwrap();
        let job = driver.share(40_000).unwrap();
        assert!(job.parts() >= at_least, "{}", job.parts());
        let work = |part| {
            Conversion::run_part(&source, &shared, &options, &job.ticket(), part, &reader).unwrap()
        };
        let receipts: Vec<_> = (0..job.parts()).rev().chain([0, 1]).map(work).collect();
        assert!(Checkpoint::open(&shared).is_err());
        job.commit(&receipts).unwrap();
        assert_eq!(
            listing(&Checkpoint::open(&shared).unwrap()),
            listing(&Checkpoint::open(&alone).unwrap())
        );
        assert_eq!(driver.result().overflows(), [("huge", 120_000 - 65_520)]);
        assert_eq!(driver.result().overflows(), local.result().overflows());
    }
}

#[test]
fn a_job_commits_only_all_parts_of_its_own_plan() {
    let (scratch, reader) = (Scratch::new(), Reader::new());
    let options = ConvertOptions::new().write(WriteOptions::new().chunk_bytes(10_000));
    let (source, out) = (source(&scratch), scratch.at("out"));
    let job = Conversion::plan(&source, &out, &options, &reader).unwrap().share(40_000).unwrap();
    let ticket = job.ticket();
    let work = |options: &ConvertOptions| {
        Conversion::run_part(&source, &out, options, &ticket, 0, &reader)
    };

    let other = options.clone().rules(Rules::new().rule("flip = [0]").unwrap());
    assert!(work(&other).unwrap_err().cause().contains("not the job's"));
    let error = job.commit(&[work(&options).unwrap()]).unwrap_err();
    assert!(error.cause().contains("part 1 has no receipt"), "{error}");
    assert!(work(&options).unwrap_err().cause().contains("the job has ended"));
    assert_eq!(scratch.names(), ["in.safetensors"]);
}
