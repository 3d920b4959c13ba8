//! A button that makes one API call. It is a form that `actions.rs` handles.

use beckon_api_types::client::Call;
use maud::{Html, html};

use crate::current_user::{CSRF_FIELD, CurrentUser};
use crate::html::EMPTY;

/// The method and the path after `/v1/`, such as `POST jobs/3/approve`.
pub const CALL_FIELD: &str = "_call";
pub const REDIRECT_FIELD: &str = "_back";
/// The value for `If-Match`.
pub const VERSION_FIELD: &str = "_version";
pub const RESULT_VIEW_FIELD: &str = "_shows";

/// A response that is displayed instead of redirecting.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ResultView {
    Token,
    Url,
    Test,
}

pub struct Button {
    label: String,
    class: &'static str,
    confirmation: Option<String>,
    hidden_inputs: Html,
    inputs: Html,
}

impl Button {
    /// Takes only the method and path of `call`. The request body is built from the form's fields, whose names have the
    /// syntax that [`crate::editor::FormState::decode`] reads.
    pub fn new<R>(label: &str, call: Call<'_, R>) -> Self {
        let button =
            Self { label: label.to_owned(), class: "", confirmation: None, hidden_inputs: EMPTY, inputs: EMPTY };
        button.with_hidden_field(CALL_FIELD, format!("{} {}", call.get_method(), call.get_relative_path()))
    }

    pub fn with_hidden_field(mut self, name: &str, value: impl ToString) -> Self {
        self.hidden_inputs = html! { (self.hidden_inputs) input type="hidden" name=(name) value=(value.to_string()); };
        self
    }

    pub fn with_text_input(self, name: &str, placeholder: &str) -> Self {
        self.with_inputs(html! { input name=(name) placeholder=(placeholder) aria-label=(placeholder); })
    }

    pub fn with_inputs(mut self, inputs: Html) -> Self {
        self.inputs = html! { (self.inputs) (inputs) };
        self
    }

    /// The default is the page that has the button.
    pub fn with_redirect(self, path: &str) -> Self {
        self.with_hidden_field(REDIRECT_FIELD, path)
    }

    pub fn with_expected_version(self, version: u64) -> Self {
        self.with_hidden_field(VERSION_FIELD, version)
    }

    pub fn with_result_view(self, view: ResultView) -> Self {
        self.with_hidden_field(RESULT_VIEW_FIELD, view)
    }

    pub fn with_primary_style(self) -> Self {
        Self { class: "primary", ..self }
    }

    /// Marks the button as destructive. The browser shows `message` in a confirmation dialog.
    pub fn with_confirmation(self, message: impl Into<String>) -> Self {
        Self { class: "danger", confirmation: Some(message.into()), ..self }
    }

    /// Empty for a user who is not an admin.
    pub fn render(self, user: &CurrentUser) -> Html {
        if !user.is_admin() {
            return EMPTY;
        }
        self.render_form(user, html! { button class=(self.class) { (self.label) } })
    }

    /// Renders the form for any user, with `submit_control` instead of the default button.
    pub fn render_form(&self, user: &CurrentUser, submit_control: Html) -> Html {
        html! {
            form.row method="post" action="/do" data-confirm=[&self.confirmation] {
                (render_csrf_input(user))
                input type="hidden" name=(REDIRECT_FIELD) value=(user.url.path_and_query);
                (self.hidden_inputs)
                (self.inputs)
                (submit_control)
            }
        }
    }
}

pub fn render_csrf_input(user: &CurrentUser) -> Html {
    html! { input type="hidden" name=(CSRF_FIELD) value=(user.derive_csrf_token()); }
}
