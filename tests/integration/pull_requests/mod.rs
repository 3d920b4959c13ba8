//! The pull requests that Beckon owns, from the ticket to the merge, on the fake GitHub and the fake GitLab.

/// Generates a test on SQLite for each listed `async fn<P: CodeHost>(&TestApp)`. Those under `both_hosts` run on GitHub
/// and on GitLab. The others test only the engine, so they run on GitLab, whose connection is cheaper to set up.
macro_rules! code_host_tests {
    (both_hosts: $($shared:ident),* ; one_host: $($single:ident),* $(,)?) => {
        code_host_tests!(@module github, beckon_tests::fakes::github::GitHub, $($shared)*);
        code_host_tests!(@module gitlab, beckon_tests::fakes::gitlab::GitLab, $($shared)* $($single)*);
    };
    (@module $module:ident, $host:ty, $($test:ident)*) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $test() {
                    let app = crate::harness::test_app::TestApp::start_local().await;
                    Box::pin(super::$test::<$host>(&app)).await;
                    app.assert_clean_state().await;
                }
            )*
        }
    };
}

mod checks;
mod fixture;
mod lifecycle;
mod publishing;
mod randomized;
mod real_git;
mod reviews;
mod simulated_runner;
mod upgrade;
