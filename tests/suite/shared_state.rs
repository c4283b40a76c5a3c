//! Whether the methods of a file share the buffers that they write.

use devbound::{ErrorKind, LoadOptions, StateSharing};

use crate::support::*;

/// A package that has the fixture's model twice, as `one` and `other`.
pub fn twice(name: &str) -> Members {
    let renamed = |model: &str| {
        let rename =
            |(path, bytes): (String, _)| (path.replace("aotinductor/model/", &format!("aotinductor/{model}/")), bytes);
        Vec::from_iter(members_of(name).into_iter().map(rename))
    };
    let mut members = [renamed("one"), renamed("other")].concat();
    members.sort();
    members.dedup();
    members
}

/// `one` and `other`, each with the fixture's calls.
pub fn load_both(name: &str, members: &Members, flags: u64) -> Result<[Model; 2], devbound_status> {
    let (gpu, file) = (start(), zipped(members, stored()));
    let (options, mut model) = (devbound_load_options { flags, ..options() }, 0);
    match unsafe { devbound_model_load_bytes(gpu, file.as_ptr().cast(), file.len(), NULL, 0, &options, &mut model) } {
        DEVBOUND_OK => Ok([c"one", c"other"].map(|method| {
            let handle = get(|program| unsafe { devbound_model_get_method(gpu, model, method.as_ptr(), program) });
            Model { gpu, handle, fixture: Fixture::load(name) }
        })),
        status => Err(status),
    }
}

pub fn check_separate(methods: [Model; 2]) {
    for call in 0..3 {
        methods[0].check_call(call, Place::Host, NULL);
        methods[1].check_call(call, Place::Host, NULL);
    }
}

fn check_shared(methods: [Model; 2]) {
    for call in 0..3 {
        methods[call % 2].check_call(call, Place::Host, NULL);
    }
}

/// The decoder, with values in the cache of the method that ran before its export.
fn with_used_cache(decoder: &Decoder, used: &str) -> Vec<u8> {
    let mut members = [decoder.members("prefill"), decoder.members("decode")].concat();
    let (_, blob) = members.iter_mut().find(|(path, _)| path.ends_with(&format!("{used}/model_weights.blob"))).unwrap();
    blob[size_of_val(&decoder.embedding[..])..].fill(0x40);
    zipped(&members, stored())
}

cases!(
    #[needs(Sm90)]
    fn written_buffers_of_one_name_are_refused_until_the_caller_says_shared_or_separate() {
        for (name, buffer) in [("pt2-stateful", "\"total\""), ("pt2default-counted", "\"count\"")] {
            let load = |flags| load_both(name, &twice(name), flags);
            let phrases = ["one and other", buffer, "DEVBOUND_LOAD_SHARED_STATE or DEVBOUND_LOAD_SEPARATE_STATE"];
            refused(load(0).err().unwrap_or(DEVBOUND_OK), DEVBOUND_ERROR_INVALID_ARGUMENT, &phrases);
            check_separate(load(DEVBOUND_LOAD_SEPARATE_STATE).unwrap());
            check_shared(load(DEVBOUND_LOAD_SHARED_STATE).unwrap());
            let both = load(DEVBOUND_LOAD_SHARED_STATE | DEVBOUND_LOAD_SEPARATE_STATE);
            refused(both.err().unwrap(), DEVBOUND_ERROR_INVALID_ARGUMENT, &["both shared and separate"]);
        }
    }

    #[needs(Sm90)]
    fn a_file_may_say_how_its_state_is_shared_and_the_caller_overrules_it() {
        let name = "pt2-stateful";
        let load = |word, flags| load_both(name, &with_metadata(twice(name), "devbound.state", word), flags);
        check_shared(load("shared", 0).unwrap());
        check_separate(load("separate", 0).unwrap());
        check_separate(load("shared", DEVBOUND_LOAD_SEPARATE_STATE).unwrap());
        refused(load("yes", 0).err().unwrap(), DEVBOUND_ERROR_INVALID_FILE, &["devbound.state is \"yes\""]);

        // Both list one file of weights.
        let name = "pt2default-pickled";
        check_shared(load_both(name, &twice(name), 0).unwrap());
        check_separate(load_both(name, &twice(name), DEVBOUND_LOAD_SEPARATE_STATE).unwrap());
    }

    #[needs(Sm90)]
    fn methods_that_write_nothing_need_no_word_on_their_state() {
        check_separate(load_both("pt2-inplace", &twice("pt2-inplace"), 0).unwrap());
    }

    fn a_method_that_ran_before_its_export_still_shares_its_cache() {
        let ((gpu, stream), decoder, tokens) = (open_gpu(), Decoder::new(1), [3, 1, 4, 1, 5]);
        for used in ["prefill", "decode"] {
            let package = with_used_cache(&decoder, used);
            let load = |sharing| LoadOptions::new().state_sharing(sharing).load_model_bytes(&gpu, &package, None);
            fails(load(None), ErrorKind::InvalidArgument, "decode and prefill each have a buffer \"cache\"");
            let model = load(Some(StateSharing::Shared)).unwrap();
            Decoder::feed(&model, &tokens[..4], 0, &stream);
            assert_eq!(Decoder::feed(&model.fork(&stream).unwrap(), &tokens, 4, &stream), decoder.logits(&tokens));

            // The rows that no call has written are zeros, whichever method had the values.
            model.reset(&stream).unwrap();
            assert_eq!(Decoder::feed(&model, &tokens, 4, &stream), decoder.logits(&tokens[4..]));
        }
    }
);
