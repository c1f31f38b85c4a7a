description: Invoices and reconciliation
role: bookkeeper
folders: [invoices/issued, invoices/received, statements, reconciliation]
actions: [Record the currency and the financial year in BRIEF.md, Enter the open invoices in invoices/register.csv]
