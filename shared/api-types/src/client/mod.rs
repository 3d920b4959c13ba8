//! A typed client of the API. [`crate::routes`] adds one method for each route, which returns a [`Call`].

mod call;
mod error;
mod http;
mod transport;

pub use beckon_net::Method;
pub use call::{Binary, Call, TypedAndJson};
pub use error::ClientError;
pub use http::{HttpClient, HttpTransport};
pub use transport::{ApiRequest, ApiResponse, RequestBody, Transport};

#[derive(Clone)]
pub struct Client<T> {
    transport: T,
}

impl<T: Transport> Client<T> {
    pub fn from_transport(transport: T) -> Self {
        Self { transport }
    }

    pub fn get_transport(&self) -> &T {
        &self.transport
    }

    /// Calls a route that is known only at run time, such as a step of a plan. `relative_path` is the URL-encoded path
    /// after `/v1/`.
    pub fn call_path<R>(&self, method: Method, relative_path: &str) -> Call<'_, R> {
        Call::new(&self.transport, method, format!("/v1/{relative_path}"))
    }
}

#[cfg(test)]
mod tests;
