# The demo's stand-in for an AI agent. It runs in the job's checkout, with the prompt on stdin.
set -eu
prompt=$(cat)
workflow=$(sed -n 's/^  "workflow": "\(.*\)",$/\1/p' "$BECKON_JOB")
if grep -q '"key": "ENG-12"' "$BECKON_JOB"; then item=gift-card; else item=voucher; fi

# Usage: require_in_prompt TEXT
require_in_prompt() {
  case $prompt in
    *"$1"*) ;;
    *) echo "The prompt does not contain: $1" && exit 1 ;;
  esac
}

# Usage: commit_edit AWK_PROGRAM MESSAGE
commit_edit() {
  edited=$(awk "$1" price.sh)
  printf '%s\n' "$edited" >price.sh
  git commit --quiet --all --message "$2"
}

# Usage: write_result SUMMARY [FURTHER_JSON_FIELDS]
write_result() {
  printf '{"verdict": "succeeded", "confidence": 0.9, "summary": "%s"%s}' "$1" "${2:+, $2}" >"$BECKON_RESULT"
}

case $workflow/$item in
  reproduce-bug/*)
    write_result "A $item of 1000 cents costs $(sh price.sh $item 1000)."
    ;;
  fix-bug/gift-card)
    echo 'gift-card 1000 1000' >>cases.txt
    # The pattern also matches gift-wrap, which fails the check.
    commit_edit '{ print } /^case/ { print "  gift*) tax_percent=0 ;;" }' 'Do not tax gift cards'
    write_result 'Exempted gift cards from tax.'
    ;;
  fix-bug/voucher)
    # This edit needs the merged fix of ENG-12.
    grep -q 'gift-card)' price.sh
    echo 'voucher 1000 1000' >>cases.txt
    commit_edit '{ sub(/gift-card\)/, "gift-card | voucher)"); print }' 'Do not tax vouchers'
    write_result 'Exempted vouchers, as gift cards are.'
    ;;
  review-change/*)
    title=$(git log -1 --format=%s)
    cause='price.sh added 20% tax to every item.'
    body="A $item is now exempt from tax."
    proposal='{"kind": "pull_request", "title": "'"$title"'", "cause": "'"$cause"'", "body": "'"$body"'"}'
    write_result "$body" '"outputs": ['"$proposal]"
    ;;
  validate-resolution/*)
    [ "$(sh price.sh $item 1000)" = 1000 ]
    write_result "A $item of 1000 cents now costs 1000."
    ;;
  fix-checks/*)
    require_in_prompt 'FAIL gift-wrap'
    commit_edit '{ sub(/gift\*\)/, "gift-card)"); print }' 'Keep taxing gift wrap'
    sh test.sh
    write_result 'The pattern also matched gift-wrap. It now matches only gift-card.'
    ;;
  address-review/*)
    require_in_prompt 'why gift cards are exempt'
    thread=$(sed -n '/^    "threads": \[$/ { n; p; }' "$BECKON_JOB")
    commit_edit '/gift-card/ { print "  # The tax is due when it is redeemed." } { print }' 'Explain the exemption'
    reply='Added a comment: the tax is due when the card is redeemed.'
    write_result 'Explained the exemption.' '"replies": [{"thread": '"$thread"', "body": "'"$reply"'"}]'
    ;;
  *)
    echo "The demo has no script for the workflow $workflow." && exit 1
    ;;
esac
