//! `/edit/{kind}`: the editor of the settings and of each kind of resource.
//!
//! The inputs are generated from the configuration file's JSON Schema, so the editor works on JSON rather than on typed
//! resources. The form holds the whole draft, and each step is a plain POST. A draft has these fields:
//!
//! | Field | Content |
//! |---|---|
//! | `body` | The resource or the settings |
//! | `name` | The resource's name |
//! | `version` | The version that was opened, as a string; absent for a new resource |
//! | `workflow` | For a new rule, a workflow to create with it |
//! | `opened` | For the settings, their values when the form was opened |
//! | `brief` | A description from which to generate a rule |

mod draft;
mod form_state;
mod handlers;
mod inputs;
mod resource_form;
mod rule_form;
mod rule_steps;
mod save;
mod schema;
mod suggestions;
mod view;

pub use form_state::FormState;
pub use handlers::{open_editor, submit_editor};
pub use suggestions::list_suggestions;
