//! The cost budget of one evaluation, which bounds both its CPU time and its memory.
//!
//! Reading a byte costs 1 unit. The budget is thread-local because the interpreter calls functions without a context.

use std::cell::Cell;

use cel::ExecutionError;

/// The cost of allocating one byte.
pub const COPY_COST: usize = 8;
/// The cost of allocating one list item or map entry.
pub const ITEM_COST: usize = 64 * COPY_COST;

thread_local! {
    /// `None` once a charge has exceeded the budget.
    static REMAINING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `evaluate`, and deducts its cost from `budget`. Returns `None` if the cost exceeded `budget`.
pub fn run_with_budget<T>(budget: &mut usize, evaluate: impl FnOnce() -> T) -> Option<T> {
    REMAINING.set(Some(*budget));
    let result = evaluate();
    *budget = REMAINING.take()?;
    Some(result)
}

/// The error is `Interrupted`, which `||`, `&&`, `all` and `exists` do not absorb.
pub fn charge_cost(cost: usize) -> Result<(), ExecutionError> {
    let remaining = REMAINING.get().and_then(|remaining| remaining.checked_sub(cost));
    REMAINING.set(remaining);
    remaining.map(drop).ok_or(ExecutionError::Interrupted)
}
