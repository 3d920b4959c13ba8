//! Integration tests, grouped by feature. They use Beckon through its HTTP API and its command, against fake providers.

/// Generates the tests for each listed `async fn(&TestApp)`, in these modules:
///
/// - `local`: on SQLite.
/// - `aws`: on the AWS adapters, against fakes.
/// - `crashed`: on SQLite, with injected crashes. `name[Variant, ...]` lists the test's `CrashExemption`s.
/// - `deployed`: on a deployed stack. Only for `all_backends`, since `in_process` tests need the fake clock or the ports.
macro_rules! backend_tests {
    (in_process: $($in_process:tt)*) => {
        backend_tests!(all_backends: ; in_process: $($in_process)*);
    };
    (
        all_backends: $($portable:ident $([$($portable_exemption:ident),+])?),* ;
        in_process: $($in_process:ident $([$($in_process_exemption:ident),+])?),* $(,)?
    ) => {
        backend_tests!(@module local, start_local, cfg(test), $($portable,)* $($in_process,)*);
        backend_tests!(@module aws, start_on_aws, cfg(test), $($portable,)* $($in_process,)*);
        backend_tests!(@module deployed, connect_to_deployed_stack, ignore = "needs a deployed stack", $($portable,)*);
        mod crashed {
            $(backend_tests!(@crash_test $portable $($($portable_exemption)+)?);)*
            $(backend_tests!(@crash_test $in_process $($($in_process_exemption)+)?);)*
        }
    };
    (@module $module:ident, $constructor:ident, $attribute:meta, $($test:ident,)*) => {
        mod $module {
            $(
                #[tokio::test]
                #[$attribute]
                async fn $test() {
                    let app = crate::harness::test_app::TestApp::$constructor().await;
                    super::$test(&app).await;
                    app.assert_clean_state().await;
                }
            )*
        }
    };
    (@crash_test $test:ident $($exemption:ident)*) => {
        #[test]
        fn $test() {
            let exemptions = [$(crate::harness::crash_test::CrashExemption::$exemption),*];
            crate::harness::crash_test::run_crash_test(super::$test, &exemptions);
        }
    };
}

mod api;
mod cli;
mod deployment;
mod execution;
mod harness;
mod ingress;
mod layout;
mod providers;
mod pull_requests;
mod reliability;
mod reporting;
mod requests;
mod rules;
mod runner;
mod storage;

const EMPTY: [serde_json::Value; 0] = [];
