//! Cost: the ledger of charges, and the budgets and caps that they count against.

pub mod budgets;
pub mod ledger;

pub use ledger::SpendService;
