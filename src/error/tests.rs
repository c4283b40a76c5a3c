use super::*;

#[test]
fn advice_outlasts_what_is_put_in_front_and_is_spelled_for_each_reader() {
    let refusal = error!(DEVBOUND_ERROR_WRONG_DEVICE, advice = Advice::CopyToGpu, "is on GPU 0");
    let error = in_function::<()>("run", || Err(refusal.of("input 0").about("devbound_copy.pt2"))).unwrap_err();
    let reason = "devbound_copy.pt2: input 0 is on GPU 0";
    assert_eq!(error.to_string(), format!("run: {reason}; copy it with Buffer::copy_from"));
    assert_eq!(error.worded_for(Wording::C), format!("run: {reason}; copy it with devbound_copy"));
    assert_eq!(error.worded_for(Wording::Python), format!("{reason}; copy it to that GPU"));
}
